# The benchmarks' instruments work. Nothing here judges a time, and PyTorch's large wheel is left out.
apt_install valgrind
make -j"$(nproc)" bench-tools
make bench-check
python3 -m bench run --contenders rmm-fixed,weir --tight --lag 200 bench/traces/gnn-train.csv.gz
