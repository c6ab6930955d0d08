// Syntax colours for CUDA and Python.

const NUMBER = String.raw`\b\d(?:[eE][+-]|[\w.])*`;
const QUOTED = String.raw`"(?:\\.|[^"\\\n])*"`;
const CUDA_KEYWORDS =
  "alignas|asm|break|case|class|const|constexpr|continue|default|do|else|enum|extern|false|for|if|inline|namespace|" +
  "nullptr|\\w+_cast|return|sizeof|static|static_assert|struct|switch|template|true|typedef|typename|using|volatile|while";
const CUDA_TYPES = "auto|bool|dim3|half2?|signed|unsigned|void|u?(?:char|short|int|long|float|double)[1-4]?|\\w+_t";
const PYTHON_KEYWORDS =
  "False|None|True|and|as|assert|async|await|break|class|continue|def|del|elif|else|except|finally|for|from|global|if|" +
  "import|in|is|lambda|nonlocal|not|or|pass|raise|return|try|while|with|yield";

function grammar(patterns) {
  return new RegExp(Object.entries(patterns).map(([kind, pattern]) => `(?<${kind}>${pattern})`).join("|"), "gm");
}

const CUDA = grammar({
  comment: String.raw`//.*|/\*[^]*?\*/`,
  string: String.raw`${QUOTED}|'(?:\\.|[^'\\\n])'`,
  keyword: String.raw`^[ \t]*#[ \t]*\w+|\b(?:${CUDA_KEYWORDS})\b`,
  builtin: String.raw`\b(?:__\w+|threadIdx|blockIdx|blockDim|gridDim|warpSize|atomic[A-Z]\w+)\b|<<<|>>>`,
  type: String.raw`\b(?:${CUDA_TYPES})\b`,
  number: NUMBER,
});
const PYTHON = grammar({
  comment: "#.*",
  string: String.raw`"""[^]*?"""|'''[^]*?'''|${QUOTED}|'(?:\\.|[^'\\\n])*'`,
  keyword: String.raw`\b(?:${PYTHON_KEYWORDS})\b`,
  builtin: String.raw`(?<=^[ \t]*)@[\w.]+|\btl\.\w+`,
  type: String.raw`\b(?:bool|bytes|dict|float|int|list|str|tuple)\b`,
  number: NUMBER,
});

// Each line as pieces of { text, kind }. A file is read whole, since a comment or a string may span lines.
export function highlighted(name, lines) {
  const [source, rows] = [lines.join("\n"), [[]]];
  const add = (text, kind) =>
    text.split("\n").forEach((part, index) => {
      if (index > 0) rows.push([]);
      if (part) rows.at(-1).push({ text: part, kind });
    });
  let end = 0;
  for (const match of source.matchAll(/\.py$/i.test(name) ? PYTHON : CUDA)) {
    add(source.slice(end, match.index));
    add(match[0], Object.keys(match.groups).find((kind) => match.groups[kind]));
    end = match.index + match[0].length;
  }
  add(source.slice(end));
  return rows;
}
