// A PTX compiler that crashes on whatever it is given.
#include <signal.h>

int nvPTXCompilerGetVersion(unsigned* major, unsigned* minor) { return *major = 99, *minor = 0; }
int nvPTXCompilerCreate(void) { return raise(SIGKILL); }
