// Decoding of floor plan images.

/**
 * Return null if the browser cannot decode `file`. The caller revokes the result's `url`.
 * @param {Blob} file
 * @returns {Promise<PlanImage | null>}
 */
export async function decodePlanImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return null;
  const { width, height } = bitmap;
  bitmap.close();
  return { file, url: URL.createObjectURL(file), width, height };
}
