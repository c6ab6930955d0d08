"""A wrapper's statements as syntax trees. They are only analysed, and what is kept of them is copied as text.

So whatever a kernel may not hold gets the nearest plain form that does as much to the variables.
"""

from dataclasses import replace

from optiml.source.parser import Parser
from optiml.source.syntax import Block, Body, Call, Declare, Evaluate, Expr, For, Lambda, Stmt, Unary, While
from optiml.source.tokens import Token, closing


def host_statements(text: str, tokens: list[Token], types: list[str], variables: list[str]) -> Body:
    """What came out of a macro has the span of the macro's use."""
    return _HostParser(text, [each._replace(opens=True, closes=True) for each in tokens], types, variables).statements()


class _HostParser(Parser):
    def statement(self) -> list[Stmt]:
        if self.accept("throw"):
            return [Evaluate(self.placed_call("throw"))]
        if not self.accept("try"):
            return super().statement()
        blocks = [Block(self.body()[0])]
        while self.accept("catch"):
            self.at = closing(self.tokens, self.at) + 1
            blocks.append(Block(self.body()[0]))
        return [Block(tuple(self.spanning(each) for each in blocks if each.body))]

    def placed_call(self, name: str) -> Expr:
        first = self.at - 1
        return self.placed(Call(name, self.listed(";")), first)

    def switch(self) -> Body:
        """A loop, which a `break` leaves too, round a block for each case."""
        value, cases = self.cases()
        return (While(value, tuple(self.spanning(Block(each.body)) for each in cases if each.body)),)

    def spanning(self, block: Block) -> Block:
        first, last = block.body[0].span, block.body[-1].span
        return replace(block, span=first and last and (first[0], last[1]))

    def loop(self) -> For:
        """The variable of a loop over a range is loaded from that range."""
        head = [each.text for each in self.tokens[self.at : closing(self.tokens, self.at + 1)]]
        if ";" in head:
            return super().loop()
        self.at += 2
        variable = self.parameter()
        self.expect(":")
        (items,) = self.listed(")")
        return For((replace(variable, value=Unary("*", items)),), None, (), self.body()[0])

    def parameter(self) -> Declare:
        type = self.type()
        self.variables.add(name := self.identifier())
        return Declare(type, name)

    def primary(self) -> Expr:
        first, parameters = self.at, []
        if self.peek().text != "[":
            return super().primary()
        self.at = closing(self.tokens, self.at) + 1
        if self.accept("("):
            while not self.accept(")"):
                parameters.append(self.parameter())
                self.accept(",")
        while self.peek().text != "{":
            self.take()
        return self.placed(Lambda(tuple(parameters), self.body()[0]), first)
