# A networked device on lwIP. This folder is copied into lwIP's source folder.
cmake_minimum_required(VERSION 3.16)
project(firmware C)

set(LWIP_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../src)
file(GLOB_RECURSE core ${LWIP_DIR}/core/*.c)
file(GLOB snmp ${LWIP_DIR}/apps/snmp/*.c)
set(apps http/fs.c http/httpd.c http/http_client.c mdns/mdns.c mqtt/mqtt.c sntp/sntp.c)
list(TRANSFORM apps PREPEND ${LWIP_DIR}/apps/)

add_library(lwip STATIC ${core} ${snmp} ${apps} ${LWIP_DIR}/netif/ethernet.c)
target_include_directories(lwip PUBLIC . ${LWIP_DIR}/include)
add_executable(firmware main.c startup.c)
target_link_libraries(firmware lwip c_nano)
target_link_options(firmware PRIVATE -T${CMAKE_CURRENT_SOURCE_DIR}/flash.ld)
