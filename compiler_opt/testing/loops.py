"""A small C program with loops and many live values, in which every kind of choice has a gain."""

_FUNCTIONS = """
static unsigned mix_N(unsigned a, unsigned b) { return (a ^ b) * (2 * N + 3) + (a >> 3); }

unsigned scan_N(struct table *t, const char *text, int length) {
  unsigned sum = 0, last = t->seed;
  for (int i = 0; i < length; i++) {
    if (text[i] == 'a' + N) sum += effect(t->seed * 77 + t->count);
    else if (text[i] > 'm') last = mix_N(last, effect(t->seed << 4) + text[i]);
    else t->cells[i & 7] += mix_N(sum, last);
    if (effect(sum) % (N + 5) == 0) t->count += t->cells[(i + N) & 7] & 3;
  }
  return sum + last + t->count;
}

unsigned sort_N(struct table *t, unsigned low, unsigned high, unsigned step) {
  unsigned moves = 0;
  for (unsigned i = 1; i < 8; i++)
    for (unsigned j = i; j && t->cells[j - 1] > t->cells[j]; j--) {
      unsigned kept = t->cells[j];
      t->cells[j] = t->cells[j - 1];
      t->cells[j - 1] = kept;
      moves += effect(low * N + high) ^ effect(step + j);
    }
  if (moves > low) low = effect(moves - high); else high = effect(moves + step);
  return moves > low ? effect(low) + high * step : effect(high) - low / (step | 1);
}

unsigned pick_N(struct table *t, unsigned kind, unsigned a, unsigned b, unsigned c) {
  while (kind--) {
    switch ((kind + N) % 6) {
      case 0: a = effect(b) + t->cells[1]; break;
      case 1: b = effect(c) + t->cells[2] * a; break;
      case 2: if (!a) return effect(c); c = effect(a + t->seed); break;
      case 3: t->cells[a & 7] = sort_N(t, a, b + c, 1); break;
      default: a = effect(a) + effect(t->seed + 1000 * N);
    }
  }
  return a + b * c;
}

unsigned calls_N(void) { return effect(effect(N + 1) + effect(N + 2)) ^ effect(N + 3); }
"""
_HEADER = """struct table { unsigned seed, count, cells[8]; };
unsigned effect(unsigned);
"""
_COPIES = 3


def sources(modules=2):
    numbers = range(modules * _COPIES)
    texts = {
        f"loops{module}.c": _HEADER
        + "".join(_FUNCTIONS.replace("N", str(n)) for n in numbers[module::modules])
        for module in range(modules)
    }
    declarations = "".join(
        f"unsigned scan_{n}(struct table *, const char *, int);\n"
        f"unsigned sort_{n}(struct table *, unsigned, unsigned, unsigned);\n"
        f"unsigned pick_{n}(struct table *, unsigned, unsigned, unsigned, unsigned);\n"
        for n in numbers
    )
    calls = "".join(
        f'  sum += scan_{n}(&t, "abcdefxyzmnop", one * 13);\n'
        f"  sum += sort_{n}(&t, sum, one * 9, one);\n"
        f"  sum += pick_{n}(&t, one * 11, sum, one, t.count);\n"
        for n in numbers
    )
    main = f"""{_HEADER}{declarations}int printf(const char *, ...);
volatile unsigned one = 1;
__attribute__((noinline)) unsigned effect(unsigned x) {{ return x * 2654435761u + one; }}
int main(void) {{
  struct table t = {{one, 0, {{9, 4, 7, 1, 8, 2, 6, 3}}}};
  unsigned sum = 0;
{calls}  printf("%u\\n", sum);
}}
"""
    return {**texts, "main.c": main}
