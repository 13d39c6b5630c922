"""Requests for a model server, with lengths drawn at random."""

import math
from dataclasses import dataclass

import numpy as np

COMPLETIONS_PATH = "v1/completions"


@dataclass
class Prompts:
    """The lengths are lognormal around these means, which may be changed while the load runs."""

    prompt_tokens: float
    reply_tokens: float
    length_cv: float = 0.5
    model: str = "stand-in"

    def lengths(self, random: np.random.Generator) -> tuple[int, int]:
        sigma = math.sqrt(math.log1p(self.length_cv**2))
        prompt, reply = random.lognormal(-(sigma**2) / 2, sigma, 2).tolist()
        return max(round(prompt * self.prompt_tokens), 1), max(round(reply * self.reply_tokens), 1)

    def body(self, random: np.random.Generator) -> dict[str, object]:
        """The token ids are random, so that no cache knows them."""
        prompt_tokens, reply_tokens = self.lengths(random)
        prompt = random.integers(100, 1000, prompt_tokens).tolist()
        return {"model": self.model, "prompt": prompt, "max_tokens": reply_tokens, "ignore_eos": True}
