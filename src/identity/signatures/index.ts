export { isSigned, type SignedRequest } from './headers.ts';
export { type SignaturesInput, signaturesSchema } from './schema.ts';
export { type SignatureVerdict, unverified } from './verdict.ts';
export { createSignatureVerifier, type SignatureOptions, type SignatureVerifier } from './verifier.ts';
