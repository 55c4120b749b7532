// Prints a signature in Base64, of a kind that the tests' own library will not make: sign_rsa_sha1.mjs KEY TEXT
import { sign } from "node:crypto";

const [key, text] = process.argv.slice(2);
console.log(sign("sha1", Buffer.from(text), key).toString("base64"));
