// Starts a device's usual services, then fetches a page from its own web server.
// The Ethernet driver is a checksum of the frames, so two builds can be compared by their output.
#include "board.h"
#include "lwip/apps/http_client.h"
#include "lwip/apps/httpd.h"
#include "lwip/apps/mdns.h"
#include "lwip/apps/mqtt.h"
#include "lwip/apps/snmp.h"
#include "lwip/apps/sntp.h"
#include "lwip/dhcp.h"
#include "lwip/etharp.h"
#include "lwip/ethip6.h"
#include "lwip/init.h"
#include "lwip/tcp.h"
#include "lwip/timeouts.h"
#include "netif/ethernet.h"

static u32_t milliseconds, frames_sum, page_sum, page_status;

u32_t sys_now(void) { return milliseconds; }

unsigned board_random(void) {
  static unsigned state = 1;
  return state = state * 1664525 + 1013904223;
}

static void add_to(u32_t *sum, const struct pbuf *data) {
  for (u16_t at = 0; at < data->tot_len; at++) *sum = *sum * 31 + pbuf_get_at(data, at);
}

static err_t transmit(struct netif *port, struct pbuf *frame) {
  add_to(&frames_sum, frame);
  return ERR_OK;
}

static err_t set_up(struct netif *port) {
  port->linkoutput = transmit;
  port->output = etharp_output;
  port->output_ip6 = ethip6_output;
  port->mtu = 1500;
  port->hwaddr_len = ETH_HWADDR_LEN;
  port->hwaddr[0] = 2;
  port->flags = NETIF_FLAG_BROADCAST | NETIF_FLAG_ETHARP | NETIF_FLAG_IGMP | NETIF_FLAG_MLD6;
  return ERR_OK;
}

static err_t receive(void *unused, struct tcp_pcb *connection, struct pbuf *data, err_t error) {
  add_to(&page_sum, data);
  tcp_recved(connection, data->tot_len);
  pbuf_free(data);
  return ERR_OK;
}

static void fetched(void *unused, httpc_result_t result, u32_t bytes, u32_t status, err_t error) {
  page_status = status;
}

static void print(const char *label, u32_t value) {
  char digits[12];
  lwip_itoa(digits, sizeof digits, value % 1000000000);
  board_print(label);
  board_print(digits);
}

int main(void) {
  static struct netif port;
  static const httpc_connection_t request = {.result_fn = fetched};
  static const struct mqtt_connect_client_info_t identity = {.client_id = "device"};
  static const ip_addr_t self = IPADDR4_INIT_BYTES(127, 0, 0, 1);

  lwip_init();
  netif_add_noaddr(&port, NULL, set_up, ethernet_input);
  netif_create_ip6_linklocal_address(&port, 1);
  netif_set_default(&port);
  netif_set_link_up(&port);
  netif_set_up(&port);
  dhcp_start(&port);
  sntp_init();
  snmp_init();
  httpd_init();
  mdns_resp_init();
  mdns_resp_add_netif(&port, "device", 120);
  mdns_resp_add_service(&port, "web", "_http", DNSSD_PROTO_TCP, 80, 120, NULL, NULL);
  mqtt_client_t *broker = mqtt_client_new();
  mqtt_client_connect(broker, &self, MQTT_PORT, NULL, NULL, &identity);
  mqtt_subscribe(broker, "commands", 0, NULL, NULL);
  mqtt_publish(broker, "state", "up", 2, 0, 0, NULL, NULL);
  httpc_get_file_dns("127.0.0.1", 80, "/index.html", &request, receive, NULL, NULL);

  for (; milliseconds < 600000; milliseconds += 10) {
    netif_poll_all();
    sys_check_timeouts();
  }
  print("status ", page_status);
  print(", page ", page_sum);
  print(", frames ", frames_sum);
  board_print("\n");
  return page_status != 200;
}
