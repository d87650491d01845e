/* Arm's MPS2 board with the AN386 image, a Cortex-M4, as `qemu-system-arm -M mps2-an386` has it. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM : ORIGIN = 0x20000000, LENGTH = 64K
}
