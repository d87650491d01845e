//! DWARF layouts, and the member that an instruction touches.
