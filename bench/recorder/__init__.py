"""Records the allocations of PyTorch workloads as RMM logs, without a GPU.

Models run on the meta device, so shapes and lifetimes are real and nothing is computed.
Data-dependent sizes come from a seeded host generator. Memory that a kernel allocates and
frees internally (cuDNN and cuBLAS workspaces, sort scratch) is not seen.
"""
