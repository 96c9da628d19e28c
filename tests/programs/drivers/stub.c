// What the toolkit has for linking: every call says that it is not a driver.
int cuInit(void) { return 34; }
int cuDriverGetVersion(void) { return 34; }
