// The differences between two files: by lines, and within a changed line by words.

const MOST_CHANGES = 3000; // beyond this, two files count as having nothing in common
const LEAST_LIKENESS = 0.6; // of two lines, for one to count as an edit of the other
const LOOK_AHEAD = 40; // added lines, among which a removed one's successor is sought
const LONGEST_COMPARED = 400; // words in a line
const WORD = /\w+|\s+|[^]/gu;

// The pairs of positions that stay the same, by Myers's shortest edit script.
function commonItems(before, after) {
  const rounds = []; // after d changes, how far each diagonal k reaches in `before`, at index k + d
  const reach = (d, k) => (d < 0 ? 0 : rounds[d][k + d]);
  const goesDown = (d, k) => k === -d || (k !== d && reach(d - 1, k - 1) < reach(d - 1, k + 1));
  const start = (d, k) => (goesDown(d, k) ? reach(d - 1, k + 1) : reach(d - 1, k - 1) + 1);
  for (let d = 0; d <= MOST_CHANGES; d++) {
    rounds.push(new Int32Array(2 * d + 1));
    for (let k = -d; k <= d; k += 2) {
      let x = start(d, k);
      while (x < before.length && x - k < after.length && before[x] === after[x - k]) x++;
      rounds[d][k + d] = x;
      if (x < before.length || x - k < after.length) continue;
      const pairs = [];
      for (; d >= 0; d--) {
        for (const first = start(d, k); x > first; x--) pairs.push([x - 1, x - 1 - k]);
        k += goesDown(d, k) ? 1 : -1;
        x = reach(d - 1, k);
      }
      return pairs.reverse();
    }
  }
  return [];
}

// Rows of { sign, old, new }, the last two being line numbers.
export function diffRows(before, after) {
  const rows = [];
  let [x, y] = [0, 0];
  for (const [sameX, sameY] of [...commonItems(before, after), [before.length, after.length]]) {
    while (x < sameX) rows.push({ sign: "removed", old: ++x });
    while (y < sameY) rows.push({ sign: "added", new: ++y });
    if (x < before.length) rows.push({ sign: "same", old: ++x, new: ++y });
  }
  return rows;
}

function inWords(row) {
  const words = row.pieces.flatMap(({ text, kind }) => text.match(WORD).map((word) => ({ text: word, kind })));
  const solid = words.filter(({ text }) => text.trim());
  return { row, words, solid, texts: new Set(solid.map(({ text }) => text)) };
}

function areAlike(a, b) {
  const shared = [...a.texts].filter((text) => b.texts.has(text)).length;
  return Math.max(a.solid.length, b.solid.length) <= LONGEST_COMPARED && 2 * shared >= LEAST_LIKENESS * (a.texts.size + b.texts.size);
}

function markPair(...pair) {
  const common = commonItems(...pair.map(({ solid }) => solid.map(({ text }) => text)));
  pair.forEach(({ row, words, solid }, side) => {
    const kept = new Set(common.map((positions) => positions[side]));
    solid.forEach((word, index) => (word.isChanged = !kept.has(index)));
    words.forEach((word, index) => (word.isChanged ??= words[index - 1]?.isChanged && words[index + 1]?.isChanged));
    row.pieces = words;
  });
}

// Where an added line is like a removed one of the same change, their differing words get `isChanged`.
export function markWords(rows) {
  const changes = [[]];
  for (const row of rows) row.sign === "same" ? changes.push([]) : changes.at(-1).push(row);
  for (const change of changes) {
    const [removed, added] = ["removed", "added"].map((sign) => change.filter((row) => row.sign === sign).map(inWords));
    for (const old of removed.filter(({ solid }) => solid.length > 0)) {
      const index = added.slice(0, LOOK_AHEAD).findIndex((each) => areAlike(old, each));
      if (index >= 0) markPair(old, added.splice(0, index + 1).at(-1));
    }
  }
}
