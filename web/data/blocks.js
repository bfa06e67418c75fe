/** Finds where the blocks of growing Markdown end, looking at each line once. */

const FENCE = /^\s*(`{3,}(?!.*`)|~{3,})/;

export class Blocks {
  /** Text up to here can no longer change its meaning. */
  complete = 0;
  /** The marks that opened the code block which is still open. */
  fence = "";
  #scanned = 0;
  #afterBlank = false;

  /** @param {string} text all of it so far */
  scan(text) {
    for (let end = text.indexOf("\n", this.#scanned); end >= 0; end = text.indexOf("\n", this.#scanned)) {
      const line = text.slice(this.#scanned, end);
      const marks = FENCE.exec(line)?.[1] ?? "";
      // An indented line may belong to the list above it.
      const atMargin = /^\S/.test(line);
      if (!this.fence) {
        if (atMargin && (this.#afterBlank || marks)) this.complete = this.#scanned;
        this.fence = marks;
      } else if (marks.startsWith(this.fence) && line.trim() === marks) {
        this.fence = "";
        if (atMargin) this.complete = end + 1;
      }
      this.#afterBlank = !line.trim();
      this.#scanned = end + 1;
    }
  }
}
