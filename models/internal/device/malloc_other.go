//go:build !linux

package device

// keepFreedMemory tunes glibc's allocator, which other systems do not have.
func keepFreedMemory() {}
