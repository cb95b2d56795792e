#pragma once

void board_print(const char *text);
_Noreturn void board_exit(int failed);
