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
    addEventListener("hashchange", () => {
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
   * @param {Record<string, string>} change
   * @param {boolean} isStep Whether the browser's Back undoes it.
   */
  set(change, isStep = false) {
    for (const [key, value] of Object.entries(change)) {
      if (value === (this.defaults.get(key) ?? "")) this.view.delete(key);
      else this.view.set(key, value);
    }
    this.onChange();
    history[isStep ? "pushState" : "replaceState"](null, "", `#${this.view}`);
  }
}
