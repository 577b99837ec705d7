"""Record encodings, list records, the fast frame decoder, and chunking of large values."""
