"""Language models: fine-tuning, adapters, mixtures of experts and generation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM, DynamicCache

from .common import Config, Rng, Steps, data, lognormal, train, upload


def hf_attention(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: None, dropout: float = 0.0, **_: Any
) -> tuple[Tensor, None]:
    """Causal attention with no dense mask, as with `flash_attention_2`."""
    out = functional.scaled_dot_product_attention(
        q, k, v, None, dropout, is_causal=True, enable_gqa=True
    )
    return out.transpose(1, 2).contiguous(), None


def causal_lm(model: Config) -> Any:
    AttentionInterface.register("fused", hf_attention)
    config = AutoConfig.for_model(**model)
    return AutoModelForCausalLM.from_config(config, attn_implementation="fused")


def llama(layers: int, width: int, mlp: int, heads: int, kv: int, vocab: int, tied: bool) -> Config:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv,
        "vocab_size": vocab,
        "tie_word_embeddings": tied,
    }


def train_lm(rng: Rng, net: Any, length: list[Any], batch: int = 0, tokens: int = 0) -> Steps:
    """`batch` samples padded to the longest, or as many of one length as fit in `tokens`."""

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            n = max(lognormal(rng, *length) for _ in range(batch or 1))
            yield data(batch or tokens // n, n), data(batch or tokens // n, n)

    return train(net, lambda x, y: net(x, labels=y, use_cache=False).loss, batches())


class Lora(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.up(self.down(functional.dropout(x, 0.05))) * 2.0


class Experts(nn.Module):
    """Dropless top-k routing; expert loads are Dirichlet-multinomial."""

    def __init__(self, rng: Rng, mlp: Any, count: int, top: int, alpha: float) -> None:
        super().__init__()
        self.rng, self.top, self.alpha = rng, top, alpha
        self.router = nn.Linear(mlp.hidden_size, count, bias=False)
        self.experts = nn.ModuleList(type(mlp)(mlp.config) for _ in range(count))

    def forward(self, hidden: Tensor) -> Tensor:
        x = hidden.flatten(0, 1)
        weight, choice = self.router(x).softmax(-1, dtype=torch.float32).topk(self.top)
        weight, order = weight.to(x.dtype).flatten(), choice.flatten().argsort()
        shares = self.rng.dirichlet([self.alpha] * len(self.experts))
        loads = np.minimum(self.rng.multinomial(len(order), shares), len(x)).tolist()
        out = torch.zeros_like(x)
        for expert, slots in zip(self.experts, order[: sum(loads)].split(loads), strict=True):
            rows = slots // self.top
            out.index_add_(0, rows, expert(x[rows]) * weight[slots, None])
        return out.view_as(hidden)


def finetune(rng: Rng, model: Config, checkpoint: bool, **shape: Any) -> Steps:
    """Full training of a language model in bfloat16."""
    net = upload(lambda: causal_lm(model))
    if checkpoint:
        net.gradient_checkpointing_enable({"use_reentrant": False})
    return train_lm(rng, net, **shape)


def lora(rng: Rng, model: Config, rank: int, targets: list[str], **shape: Any) -> Steps:
    """Low-rank adapters on the attention projections of a frozen model."""

    def build() -> nn.Module:
        net = causal_lm(model).requires_grad_(False)
        for layer in net.model.layers:
            for name in targets:
                setattr(layer.self_attn, name, Lora(getattr(layer.self_attn, name), rank))
        return net

    return train_lm(rng, upload(build), **shape)


def moe(rng: Rng, model: Config, experts: int, top: int, alpha: float, **shape: Any) -> Steps:
    """Training with every MLP replaced by a mixture of experts."""

    def build() -> nn.Module:
        net = causal_lm(model)
        for layer in net.model.layers:
            layer.mlp = Experts(rng, layer.mlp, experts, top, alpha)
        return net

    return train_lm(rng, upload(build), **shape)


def generate(
    rng: Rng,
    model: Config,
    in_flight: int,
    batch: list[Any],
    prompt: list[Any],
    decodes: list[Any],
    chunk: int,
) -> Steps:
    """Interleaved requests, each with a concatenated KV cache growing by 1..`chunk` tokens."""
    net = upload(lambda: causal_lm(model)).eval().requires_grad_(False)

    def request() -> Iterator[bool]:
        cache = DynamicCache()
        text = new = data(lognormal(rng, *batch), lognormal(rng, *prompt))
        for _ in range(1 + lognormal(rng, *decodes)):
            keep = int(rng.integers(1, chunk + 1))
            new = net(new, past_key_values=cache, logits_to_keep=keep).logits.float().argmax(-1)
            new = new[:, -1:].repeat(1, keep)
            text = torch.cat([text, new], 1)
            yield True

    active = [request() for _ in range(in_flight)]
    while True:
        i = rng.integers(in_flight)
        if next(active[i], False):
            yield
        else:
            active[i] = request()
