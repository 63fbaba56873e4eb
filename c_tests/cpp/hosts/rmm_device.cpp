// librmm.so asks for the current GPU through a private CUDA runtime, which needs NVIDIA's own
// driver. On the simulated one these stand in for it: GPU 0 is current, and stays so.
#include <rmm/cuda_device.hpp>

rmm::cuda_device_id rmm::get_current_cuda_device() {
    return rmm::cuda_device_id{0};
}
