#pragma once

void board_print(const char *text);
__attribute__((noreturn)) void board_exit(int failed);
