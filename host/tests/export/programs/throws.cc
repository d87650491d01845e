// Exceptions through cleanups, rethrown, and caught by one of several frames of one function.
#include "report.h"

struct Guard {
    OWN_FRAME ~Guard() { report(); STAY(); }
};

OWN_FRAME void thrower() { report(); throw 1; }
OWN_FRAME void guarded() { Guard guard; thrower(); STAY(); }

OWN_FRAME void descend(int depth) {
    if (depth == 1) {
        try {
            descend(depth + 1);
        } catch (int) {
            report();
            throw;
        }
    } else if (depth < 4) {
        descend(depth + 1);
    } else {
        guarded();
    }
    STAY();
}

int main() {
    try {
        descend(0);
    } catch (int) {
        report();
    }
    report();
    return 0;
}
