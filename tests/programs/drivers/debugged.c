// The mock driver, with the export by which NVIDIA's own is known to need libcudadebugger.
#include "../mock_driver.c"

int cudbgGetAPI(void) { return 0; }
