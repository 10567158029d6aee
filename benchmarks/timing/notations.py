"""Writes one grammar of any size in the notations of probity, Bison, Lark and Polygen, and text in its language.

A sentence is a term such as `k0(k1[7],k2<>)`. Each rule has four alternatives, of which two end the recursion.
"""

import random
from collections.abc import Callable

Grammar = dict[str, list[list[str | int]]]
"""Alternatives by the rule's name. A string is a terminal, and a number N stands for the rule `rN`."""

BISON_DRIVER = """%%
int yylex(void) { int byte = getchar_unlocked(); return byte < 0 ? 0 : byte; }
void yyerror(const char *message) { puts(message); }
int main(void) { return yyparse(); }
"""


def terms(rules: int) -> Grammar:
    dice = random.Random(0)
    return {
        f"r{rule}": [
            [f"k{rule}(", (2 * rule + 1) % rules, ",", (2 * rule + 2) % rules, ")"],
            [f"k{rule}=", dice.randrange(rules), ";"],
            [f"k{rule}[{dice.randrange(1000)}]"],
            [f"k{rule}<>"],
        ]
        for rule in range(rules)
    }


def text(grammar: Grammar, size: int) -> str:
    """Sentences, one a line, of at least `size` bytes in all."""
    dice = random.Random(0)

    def expand(symbol: str | int) -> str:
        return symbol if isinstance(symbol, str) else "".join(map(expand, dice.choice(grammar[f"r{symbol}"])))

    lines = []
    while size > 0:
        lines.append(expand(0) + "\n")
        size -= len(lines[-1])
    return "".join(lines)


def written(grammar: Grammar, rule: str, reference: str, terminal: Callable[[str], str], joint: str = " ") -> str:
    def symbol(item: str | int) -> str:
        return terminal(item) if isinstance(item, str) else reference.format(f"r{item}")

    def body(alternatives: list[list[str | int]]) -> str:
        return " | ".join(joint.join(map(symbol, alternative)) for alternative in alternatives)

    return "".join(rule.format(name, body(alternatives)) + "\n" for name, alternatives in grammar.items())


def quoted(terminal: str) -> str:
    return f'"{terminal}"'


def bnf(grammar: Grammar) -> str:
    return written(grammar, "<{}> ::= {}", "<{}>", quoted)


def bnf_lines(grammar: Grammar) -> str:
    return '<lines> ::= (<r0> "\\n")*\n' + bnf(grammar)


def lark_lines(grammar: Grammar) -> str:
    return 'start: (r0 "\\n")*\n' + written(grammar, "{}: {}", "{}", quoted)


def bison_lines(grammar: Grammar) -> str:
    """A whole program, which recognises standard input."""
    head = "%{\n#include <stdio.h>\nint yylex(void);\nvoid yyerror(const char *);\n%}\n%%\nlines: | lines r0 '\\n';\n"
    rules = written(grammar, "{}: {};", "{}", lambda terminal: " ".join(f"'{byte}'" for byte in terminal))
    return head + rules + BISON_DRIVER


def polygen(grammar: Grammar) -> str:
    return "S ::= Nr0;\n" + written(grammar, "N{} ::= {};", "N{}", quoted, " ^ ")
