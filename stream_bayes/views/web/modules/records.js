/** Tables come as a list for each column, which takes less room. This gives their rows. */
export function recordsOf(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, place) => {
    const record = {};
    for (const name of names) record[name] = columns[name][place];
    return record;
  });
}
