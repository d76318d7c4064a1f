// V8 seeds Math.random once for each process, so clones would all draw the same numbers. This puts a generator in its
// place (sfc32), which a further run of this script seeds again.
(() => {
  const reseed = Symbol.for("hearth.reseed");
  if (!globalThis[reseed]) {
    const state = new Int32Array(4);
    const next = () => {
      const result = (state[0] + state[1] + state[3]++) | 0;
      state[0] = state[1] ^ (state[1] >>> 9);
      state[1] = state[2] + (state[2] << 3);
      state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
      return result;
    };
    Object.defineProperty(globalThis, reseed, { value: crypto.getRandomValues.bind(crypto, state) });
    Math.random = () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  }
  globalThis[reseed]();
})();
