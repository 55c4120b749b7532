import assert from "node:assert/strict";
import { test } from "node:test";
import { layOut } from "../src/lib/json.js";
import { reveal } from "../src/lib/reveal.js";

const indented = (text) =>
  layOut(text)
    ?.map((piece) => piece.text)
    .join("");

test("JSON is indented as JSON.stringify would", () => {
  const values = [{ a: [1, { b: null }, [], {}], 'q"{,:': "\\", "": " x\n" }, [[true]], "text", -1.5, []];
  for (const value of values) {
    for (const space of [0, 7]) {
      assert.equal(indented(JSON.stringify(value, null, space)), JSON.stringify(value, null, 2));
    }
  }
});

test("indenting keeps big numbers, escapes and repeated keys as they came", () => {
  const text = '{"a":12345678901234567890,"a":1.0E+400,"b":"\\u202e"}';
  assert.equal(indented(text).replace(/\s/g, ""), text);
});

test("what is not JSON, or is nested too deep, is not indented", () => {
  for (const text of ["", "a=1&b=2", '{"cut": "sho', "[".repeat(5000) + "]".repeat(5000)]) {
    assert.equal(layOut(text), null);
  }
});

test("characters that hide or reorder text are spelt out", () => {
  assert.equal(
    reveal("a\0\r\u2066\u2028b\u200D\u3164"),
    "a⟨U+0000⟩⟨U+000D⟩⟨U+2066⟩⟨U+2028⟩b⟨U+200D⟩⟨U+3164⟩",
  );
});

test("line ends, emoji and other scripts are left alone", () => {
  const text = "a\r\n\tb 👩🏽\u200D💻 ❤\uFE0F שלום می\u200Cخواهم 日本語";
  assert.equal(reveal(text), text);
});
