"""The recorded workloads.

A size distribution is [median, sigma, low, high] of a clipped log-normal.
"""

from .common import Spec
from .language import finetune, generate, llama, lora, moe
from .spatial import gnn, neighbours, vision

LLAMA_1B = llama(16, 2048, 8192, 32, 8, 128256, tied=True)
LLAMA_7B = llama(32, 4096, 11008, 32, 32, 32000, tied=False)
GPT2_MEDIUM = {"model_type": "gpt2", "n_layer": 24, "n_embd": 1024, "n_head": 16}

SPECS: dict[str, Spec] = {
    "llm-finetune": (
        finetune,
        1,
        {"model": LLAMA_1B, "checkpoint": True, "batch": 4, "length": [700, 0.8, 32, 4096]},
    ),
    "llm-lora": (
        lora,
        2,
        {
            "model": LLAMA_7B,
            "rank": 16,
            "targets": ["q_proj", "v_proj"],
            "batch": 4,
            "length": [400, 0.7, 32, 2048],
        },
    ),
    "llm-generate": (
        generate,
        3,
        {
            "model": LLAMA_1B,
            "in_flight": 3,
            "batch": [16, 0.8, 1, 64],
            "prompt": [1500, 0.8, 64, 6144],
            "decodes": [8, 0.6, 2, 32],
            "chunk": 1,
        },
    ),
    "moe-train": (
        moe,
        4,
        {
            "model": llama(8, 2048, 4096, 16, 4, 32000, tied=False),
            "experts": 8,
            "top": 2,
            "alpha": 2.0,
            "batch": 8,
            "length": [2048, 0, 2048, 2048],
        },
    ),
    "vision-train": (
        vision,
        5,
        {
            "model": {"model_name": "resnet50"},
            "batch": [64, 0.5, 8, 128],
            "side": [384, 0.35, 160, 704],
            "multiple": 32,
        },
    ),
    "fixed-train": (
        finetune,
        6,
        {"model": GPT2_MEDIUM, "checkpoint": False, "batch": 8, "length": [1024, 0, 1024, 1024]},
    ),
    "point-cloud": (
        neighbours,
        7,
        {
            "points": [1_000_000, 0.9, 20_000, 8_000_000],
            "grid": [200, 0.5, 16, 512],
            "ks": [16, 32, 64],
            "features": 4,
            "keep": 3,
        },
    ),
    "gnn-train": (
        gnn,
        8,
        {
            "widths": [128, 256, 256, 172],
            "seeds": [4096, 0.4, 512, 8192],
            "fanouts": [15, 10, 10],
            "prefetch": 2,
        },
    ),
}
