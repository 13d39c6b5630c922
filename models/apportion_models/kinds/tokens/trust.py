"""When a model server's reading may be too low."""

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.kinds.requests.trust import ScrapeTrustRule
from apportion_models.kinds.tokens.reading import TokenReading


class TokenTrustRule(ScrapeTrustRule):
    def assess(self, app: App) -> Problem | None:
        assert isinstance(app.reading, TokenReading)
        # An idle server has series too, so a replica without them may be full while the others are idle.
        return self._assess(app, app.reading, trust_idle=False)
