// The view lives in the URL's fragment, so that a link or a reload shows the same, also from a file.

export class Address {
  /**
   * @param {Record<string, string>} defaults
   * @param {() => void} onChange
   */
  constructor(defaults, onChange) {
    this.defaults = new Map(Object.entries(defaults));
    this.onChange = onChange;
    this.view = new URLSearchParams(location.hash.slice(1));
    this.isTyping = false;
    addEventListener("hashchange", () => {
      this.isTyping = false;
      this.view = new URLSearchParams(location.hash.slice(1));
      onChange();
    });
  }

  /**
   * @param {string} key
   * @returns {string}
   */
  get(key) {
    return this.view.get(key) ?? this.defaults.get(key) ?? "";
  }

  /**
   * Each change is a step for the browser's Back.
   * @param {Record<string, string>} change
   * @param {boolean} isTyping Keystrokes that follow each other are one step.
   */
  set(change, isTyping = false) {
    const before = `${this.view}`;
    for (const [key, value] of Object.entries(change)) {
      if (value === (this.defaults.get(key) ?? "")) this.view.delete(key);
      else this.view.set(key, value);
    }
    if (`${this.view}` === before) return;
    this.onChange();
    history[isTyping && this.isTyping ? "replaceState" : "pushState"](null, "", `#${this.view}`);
    this.isTyping = isTyping;
  }
}
