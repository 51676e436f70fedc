package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteback has the disk take a file's new bytes now, so that a later sync has less to wait for.
func startWriteback(file *os.File) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WRITE) }) // the sync reports any failure
	}
}
