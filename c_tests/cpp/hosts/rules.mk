# WHEELS is the folder into which pip unpacked requirements.txt.
HOSTS := c_tests/cpp/hosts
HOSTS_OUT := $(HEADERS_OUT)/hosts
TOOLKIT := $(WHEELS)/nvidia/cu13
CCCL_2 := $(WHEELS)/nvidia/cuda_cccl/include
CCCL_3 := $(WHEELS)/librmm/include/rapids
RMM_LIBS := $(abspath $(WHEELS)/librmm/lib64 $(WHEELS)/rapids_logger/lib64)

WITH_DLPACK := -isystem $(WHEELS)/tvm_ffi/include
WITH_RMM := -std=c++20 $(addprefix -isystem ,$(CCCL_3) $(TOOLKIT)/include \
              $(WHEELS)/librmm/include $(WHEELS)/rapids_logger/include)
LINK_RMM := $(foreach folder,$(RMM_LIBS),-L$(folder) -Wl,-rpath,$(folder)) \
            -Wl,--no-as-needed -lrmm -lrapids_logger -L$(SIM_DIR) -lcuda \
            $(TOOLKIT)/lib/libcudart_static.a
THRUST_ON_CPU := -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP
NVCC := $(TOOLKIT)/bin/nvcc -std=c++17 -Werror all-warnings -Iinclude -isystem $(CCCL_3) -x cu
LINK_NVCC := -L$(TOOLKIT)/lib -L$(LIB_DIR) -lweir

HOST_PROGRAMS := $(addprefix $(HOSTS_OUT)/,rmm thrust-2 thrust-3 thrust-nvcc \
                   manual-rmm manual-thrust manual-thrust-nvcc manual-dlpack)
$(HOST_PROGRAMS): $(PUBLIC_HEADERS) $(wildcard $(HOSTS)/*) $(MANUAL)/extracted \
                  | lib sim $(HOSTS_OUT)

$(HOSTS_OUT):
	mkdir -p $@

$(HOSTS_OUT)/rmm:
	$(HEADERS_CXX) $(WITH_RMM) $(HOSTS)/rmm.cpp $(HOSTS)/rmm_device.cpp $(LINK_RMM) $(LINK_WEIR) -o $@
$(HOSTS_OUT)/manual-rmm:
	$(HEADERS_CXX) $(WITH_RMM) $(MANUAL)/rmm.cpp $(HOSTS)/rmm_device.cpp $(LINK_RMM) $(LINK_WEIR) -o $@

$(HOSTS_OUT)/thrust-2 $(HOSTS_OUT)/thrust-3: $(HOSTS_OUT)/thrust-%:
	$(HEADERS_CXX) $(THRUST_ON_CPU) -isystem $(CCCL_$*) $(HOSTS)/thrust.cpp $(LINK_WEIR) -o $@
$(HOSTS_OUT)/manual-thrust:
	$(HEADERS_CXX) $(THRUST_ON_CPU) -isystem $(CCCL_3) $(MANUAL)/thrust.cpp $(LINK_WEIR) -o $@

# These need a GPU to run.
$(HOSTS_OUT)/thrust-nvcc:
	$(NVCC) --default-stream per-thread $(HOSTS)/thrust.cpp $(LINK_NVCC) -o $@
$(HOSTS_OUT)/manual-thrust-nvcc:
	$(NVCC) $(MANUAL)/thrust.cpp $(LINK_NVCC) -o $@

$(HOSTS_OUT)/manual-dlpack:
	$(HEADERS_CC) $(WITH_DLPACK) $(MANUAL)/dlpack.c $(LINK_WEIR) -o $@

test-hosts: $(HOST_PROGRAMS)
	$(ON_SIM) $(HOSTS_OUT)/rmm
	$(HOSTS_OUT)/thrust-2
	$(HOSTS_OUT)/thrust-3
	$(HOSTS_OUT)/manual-thrust host
	$(call prints,$(HOSTS_OUT)/manual-rmm,4.00 MiB)
	SIMCUDA_ABORT=1 $(ON_SIM) $(HOSTS_OUT)/manual-dlpack
