/** Starts bash as a login shell, or sh in an image that has no bash. */
export const loginShell = ["/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash -l; exec /bin/sh -l"];
