"""How long an app's prompts and replies are at present."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.traffic import TokenTraffic
from apportion_models.kinds.tokens.tuning import TokenTuning


@dataclass
class RequestMix:
    """Fading sums of rates. The first axis is the app. They stand still while no request comes."""

    started: Floats
    prompt_tokens: Floats
    generated_tokens: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(*np.zeros((3, apps)))

    def learn(self, traffic: TokenTraffic, timing: Timing, tuning: TokenTuning) -> None:
        requests = traffic.started_per_second * timing.interval_seconds
        least_share = 1 / (tuning.most_mix_windows * timing.ticks_per_window)
        new_share = (requests > 0) * np.minimum(np.maximum(requests / tuning.mix_requests, least_share), 1)
        self.started += new_share * (traffic.started_per_second - self.started)
        self.prompt_tokens += new_share * (traffic.prompt_tokens_per_second - self.prompt_tokens)
        self.generated_tokens += new_share * (traffic.generated_tokens_per_second - self.generated_tokens)

    def lengths(self) -> tuple[Floats, Floats]:
        """The tokens that are read and generated for one request. Each is at least 1."""
        started = np.maximum(self.started, 1e-12)
        return np.maximum(self.prompt_tokens / started, 1), np.maximum(self.generated_tokens / started, 1)
