const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;

/** Past this, the indentation of a hostile payload would outgrow the payload many times over. */
const MAX_DEPTH = 32;

/** @typedef {{kind: "key" | "string" | "literal" | "layout", text: string}} Piece */

/**
 * Indents JSON by its tokens. Parsing it would round big numbers and drop repeated keys.
 * @param {string} text
 * @returns {Piece[] | null} `null` if it is not JSON, or is nested too deep.
 */
export function layOut(text) {
  if (!isJson(text)) return null;
  const tokens = text.match(TOKEN) ?? [];
  /** @type {Piece[]} */
  const pieces = [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  const layout = (/** @type {string} */ text) => pieces.push({ kind: "layout", text });

  for (const [index, token] of tokens.entries()) {
    if (token === "{" || token === "[") {
      depth += 1;
      if (depth > MAX_DEPTH) return null;
      layout(token + newLine());
    } else if (token === "}" || token === "]") {
      depth -= 1;
      layout(newLine() + token);
    } else if (token === ",") {
      layout(`,${newLine()}`);
    } else if (token === ":") {
      layout(": ");
    } else if (token.startsWith('"')) {
      pieces.push({ kind: tokens[index + 1] === ":" ? "key" : "string", text: token });
    } else {
      pieces.push({ kind: "literal", text: token.replace(/\s/g, "") });
    }
  }
  return pieces;
}

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
