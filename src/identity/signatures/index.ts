export { isSigned } from './headers.ts';
export { signaturesSchema } from './schema.ts';
export { unverified } from './verdict.ts';
export { createSignatureVerifier } from './verifier.ts';
