#include <string.h>

#include "pugixml.hpp"

extern "C" {
#include "board.h"
}

static const char kSettings[] =
    "<?xml version='1.0'?><device name='pump &amp; valve'><!-- as shipped -->"
    "<sensor id='1' unit='bar'>pressure</sensor><sensor id='2' unit='K'>heat</sensor>"
    "<log><![CDATA[a < b]]></log></device>";

alignas(8) static char heap[100000];
static size_t used;

static void *Allocate(size_t bytes) {
  used += (bytes + 7) / 8 * 8;
  return used > sizeof heap ? nullptr : heap + sizeof heap - used;
}

struct Console : pugi::xml_writer {
  void write(const void *data, size_t size) override {
    for (size_t i = 0; i < size; i++) {
      const char text[] = {static_cast<const char *>(data)[i], 0};
      board_print(text);
    }
  }
};

void operator delete(void *) noexcept {}
void operator delete(void *, size_t) noexcept {}
extern "C" void __cxa_pure_virtual() { board_exit(1); }

int main() {
  pugi::set_memory_management_functions(Allocate, [](void *) {});
  pugi::xml_document document;
  if (!document.load_string(kSettings, pugi::parse_full)) return 1;
  pugi::xml_node device = document.child("device");
  for (pugi::xpath_node found : document.select_nodes("//sensor[starts-with(@unit, 'b')]")) {
    pugi::xml_node copy = device.append_copy(found.node());
    copy.attribute("id").set_value(found.node().attribute("id").as_int() + 10);
    copy.text().set("spare");
  }
  device.remove_child("log");
  Console console;
  document.save(console);
  return strcmp(document.select_node("//sensor[last()]").node().attribute("id").value(), "11");
}
