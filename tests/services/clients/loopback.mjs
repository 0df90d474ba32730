// An SDK that is given no address takes its vendor's. No request of a test may go there.
const fetch = globalThis.fetch;
globalThis.fetch = async (input, options) => {
  const { hostname } = new URL(input.url ?? input);
  if (hostname !== "127.0.0.1") throw new Error(`${hostname} is not on loopback`);
  return fetch(input, options);
};
