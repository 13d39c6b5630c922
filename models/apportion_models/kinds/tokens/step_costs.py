"""Learn what a step of an engine costs, from live metrics alone.

A step takes a + b * running requests + c * prompt tokens read. An engine that generates g tokens and reads p prompt
tokens in a second therefore spends the *busy share* b * g + c * p of its time on them, and the rest on the steps
themselves. So the time between tokens is a / (1 - busy share), in overload too, and each window gives one equation:

    1 / a = 1 / time between tokens + (b / a) * g + (c / a) * p

The filter works on the logs of 1 / a, b / a and c / a, which keeps every cost above zero.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.kalman import correct, loosen
from apportion_models.kinds.tokens.traffic import TokenTraffic
from apportion_models.kinds.tokens.tuning import DEFAULT_TOKEN_TUNING, StepTuning

# The first reading sets the time of a step, to within this standard deviation of its log.
_FIRST_STEP_DEVIATION = 1.0
# A cost stays between these times its first guess. One that hardly shows, as that of a request does while replies are
# short, would otherwise fade to nothing, and could not be learned once replies grow.
_LOG_SURPRISE_RANGE = np.log([1 / 6, 200])


class StepTimes(NamedTuple):
    """a, b and c of each app."""

    step_seconds: Floats
    request_seconds: Floats
    prompt_token_seconds: Floats

    def work_seconds(self, prompt_tokens: Floats, generated_tokens: Floats) -> Floats:
        """The engine's time that these tokens take. Tokens per second give the number of engines they keep busy."""
        return self.prompt_token_seconds * prompt_tokens + self.request_seconds * generated_tokens


class _Prior(NamedTuple):
    log_shares: Floats
    covariance: Floats
    drift: Floats


@lru_cache(maxsize=16)
def _prior(tuning: StepTuning) -> _Prior:
    covariance = np.diag([_FIRST_STEP_DEVIATION**2, 0.0, 0.0])
    covariance[1:, 1:] = tuning.prior_deviation**2 * np.where(np.eye(2), 1, tuning.prior_correlation)
    log_shares = np.log([tuning.request_share, tuning.prompt_token_share])
    return _Prior(log_shares, covariance, tuning.drift_per_window**2 * np.eye(3))


@dataclass
class StepCosts:
    """What is believed of each app's engine. The first axis is the app."""

    logs: Floats
    """[app, 3]: of 1 / a, b / a and c / a."""
    covariance: Floats
    bias: Floats
    windows_seen: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros((apps, 3)), np.zeros((apps, 3, 3)), np.zeros(apps), np.zeros(apps))

    def learn(
        self, traffic: TokenTraffic, timing: Timing, tuning: StepTuning = DEFAULT_TOKEN_TUNING.steps
    ) -> StepTimes:
        prior, measured = _prior(tuning), traffic.usable & (traffic.between_tokens_seconds > 0)
        terms = np.empty_like(self.logs)
        terms[:, 0] = 1 / np.where(measured, traffic.between_tokens_seconds, 1.0)
        terms[:, 1] = traffic.generated_tokens_per_second / traffic.engines
        terms[:, 2] = traffic.prompt_tokens_per_second / traffic.engines
        if (new := self.windows_seen == 0).any():
            self.logs[new, 1:], self.covariance[new] = prior.log_shares, prior.covariance
            self.logs[new, 0] = np.log(terms[new, 0] + terms[new, 1:] @ np.exp(prior.log_shares))

        terms[:, 1:] *= np.exp(self.logs[:, 1:])
        total = terms.sum(axis=1)
        gradient = -terms / total[:, None]
        gradient[:, 0] = 1
        requests = traffic.started_per_second * timing.window_seconds + 1
        # While replicas come and go, the engines that report are not equally loaded.
        variance = tuning.reading_deviation**2 + tuning.counting_variance / requests + (traffic.pod_churn / 2) ** 2
        windows = (measured & traffic.complete) / timing.ticks_per_window
        deviations = correct(self.logs, self.covariance, gradient, np.log(total) - self.logs[:, 0], variance, windows)
        loosen(self.covariance, self.bias, deviations, windows, prior.drift, prior.covariance)
        self.logs[:, 1:] = self.logs[:, 1:].clip(*(prior.log_shares + _LOG_SURPRISE_RANGE[:, None]))
        self.windows_seen += windows

        step_seconds = np.exp(-self.logs[:, 0])
        return StepTimes(step_seconds, *(np.exp(self.logs[:, 1:]) * step_seconds[:, None]).T)
