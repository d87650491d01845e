/* Reports from ever other depths, so that a trace can be cut anywhere. */
#include "report.h"

OWN_FRAME void even(int depth);
OWN_FRAME void odd(int depth) { depth ? even(depth - 1) : report(); STAY(); }
OWN_FRAME void even(int depth) { depth ? odd(depth - 1) : report(); STAY(); }
OWN_FRAME void rounds(void) {
    for (int round = 0; round < 24; round++)
        even(round % 7 + 2);
    STAY();
}

int main(void) {
    rounds();
    return 0;
}
