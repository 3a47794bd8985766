// Bundle the library and its dependencies into one file.
import { build } from "esbuild";

import { NAME, PATH, fingerprint } from "./bundle.js";

await build({ entryPoints: ["src/backoff.js"], outfile: PATH, bundle: true, minify: true, format: "esm" });
console.log(`built ${NAME} ${fingerprint(PATH)}`);
