// What lwIP asks of a port.
#pragma once

unsigned board_random(void);

#define LWIP_RAND() board_random()
#define LWIP_NOASSERT
#define LWIP_PLATFORM_DIAG(message)
