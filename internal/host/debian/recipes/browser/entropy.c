// BoringSSL draws no fresh entropy while it trusts the kernel to tell it of a fork, and the kernel knows nothing of a
// snapshot. Without that help it asks for entropy at each use, so clones never share a TLS key or a UUID.
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int madvise(void *start, size_t length, int advice) {
	if (advice == MADV_WIPEONFORK) {
		errno = EINVAL;
		return -1;
	}
	return syscall(SYS_madvise, start, length, advice);
}
