/* A stand-in for libnvidia-ml.so.1. Before its first expandable segment, PyTorch asks
 * NVML whether the card is on an NVLink fabric. It takes the absence of
 * nvmlDeviceGetGpuFabricInfoV as a no, but requires everything below to exist. */
enum { SUCCESS = 0, NOT_SUPPORTED = 3 };

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **device) {
    static char only_device;
    *device = &only_device;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count, void *processes) {
    *count = 0;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }
int nvmlSystemGetCudaDriverVersion_v2(void) { return NOT_SUPPORTED; }
