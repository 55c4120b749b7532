const UNSEEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/u;

// Line ends and tabs, and the joiners without which emoji and some scripts fall apart.
const HARMLESS = [
  /\r?\n|\t/u,
  /(?<=\p{Emoji})\uFE0F/u,
  /(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]\uFE0F?)\u200D(?=\p{Extended_Pictographic})/u,
  /(?<=[\p{Script=Arabic}\p{Script=Devanagari}])(?:\u200C|\u200D)/u,
];

const EITHER = new RegExp(`${HARMLESS.map(({ source }) => source).join("|")}|(${UNSEEN.source})`, "gu");

/**
 * Spells out the characters with which a stranger could hide text, or reorder what is around it.
 * @param {string} text
 */
export function reveal(text) {
  return text.replace(EITHER, (match, unseen) => {
    if (!unseen) return match;
    return `⟨U+${unseen.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;
  });
}
