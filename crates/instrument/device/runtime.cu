// The functions that checked kernels call. An instrumented kernel gets only those that it reaches.
//
// They are joined to PTX as old as version 6.0 and sm_50, so they use nothing newer but `nanosleep`, which the rewriter
// drops there.
// `tests/runtime.rs` says how to make `runtime.ptx` again.
#include "assertions.h"
#include "copies.h"
#include "faults.h"
#include "init.h"
#include "memory.h"
#include "nan.h"
#include "shadow.h"
#include "print.h"
#include "race.h"
#include "sync.h"
