// With `secure_delete`, SQLite overwrites what it deletes. But when it moves rows between pages, it can leave copies in the
// gap in the middle of a page, and a later deletion misses those. See "B-tree Pages" in https://sqlite.org/fileformat.html

/** In the table `additions`, this name says that the file has nothing that was deleted without `secure_delete`. */
export const SECURELY_DELETED = 'secure-delete';

/** Few enough that a write which waits for them is held up by some tens of milliseconds. */
export const PAGES_PER_SCRUB = 2000;

/**
 * Gives the number of pages, if a page's first byte tells whether it has rows. It does not in a file with `auto_vacuum`, or
 * with so many pages that a page's number can begin like a header. Joining bytes with `||` needs UTF-8.
 */
export const PAGES_TO_SCRUB = `select page_count from pragma_page_count, pragma_auto_vacuum, pragma_encoding
  where auto_vacuum = 0 and page_count < ${2 ** 25} and encoding = 'UTF-8'`;

const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)).toString('hex');
const byteAt = (offset: number): string => `(instr(x'${EVERY_BYTE}', substr(data, ${offset + 1}, 1)) - 1)`;
const uint16At = (offset: number): string => `(256 * ${byteAt(offset)} + ${byteAt(offset + 1)})`;

/** The header has 12 bytes in an interior page (type 2 or 5) and 8 in a leaf. Then come two bytes for each row. */
const GAP_START = `(iif(${byteAt(0)} <= 5, 12, 8) + 2 * ${uint16At(3)})`;
const GAP_END = uint16At(5);
const ZEROS = `zeroblob(${GAP_END} - ${GAP_START})`;

/** A statement that fills with zeros the gaps of `PAGES_PER_SCRUB` pages. It writes no page whose gap is blank already. */
export function scrubFrom(firstPage: number): string {
  return `with recursive numbers (n) as (
      select ${firstPage} union all select n + 1 from numbers limit ${PAGES_PER_SCRUB})
    update sqlite_dbpage set data = cast(substr(data, 1, ${GAP_START}) || ${ZEROS} || substr(data, ${GAP_END} + 1) as blob)
    where pgno in numbers and substr(data, 1, 1) in (x'02', x'05', x'0a', x'0d') and ${GAP_END} > ${GAP_START}
      and substr(data, ${GAP_START} + 1, ${GAP_END} - ${GAP_START}) <> ${ZEROS}`;
}
