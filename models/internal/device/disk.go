package device

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/rogpeppe/go-internal/cache"
)

// diskLimit is the bound in bytes on the compiled programs that are kept.
const diskLimit = 1 << 30

// disk keeps compiled programs in a folder of bounded size, in the format of Go's build cache. Any number of processes
// may share it, with no locks: an entry is read only if it matches its SHA-256, so half of one counts as none.
//
// A failure to read or write costs only a compilation, so none is reported. A nil disk keeps nothing.
type disk struct {
	folder  string
	entries *cache.Cache
	limit   int64

	mu        sync.Mutex
	untilTrim int64 // the bytes that may be written before the folder is measured again
}

// userDisk returns the folder of compiled programs in the user's cache.
func userDisk() *disk {
	folder, err := cacheFolder()
	if err != nil {
		return nil
	}
	return openDisk(filepath.Join(folder, "compiled"), diskLimit)
}

func openDisk(folder string, limit int64) *disk {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil
	}
	entries, err := cache.Open(folder)
	if err != nil {
		return nil
	}
	return &disk{folder: folder, entries: entries, limit: limit}
}

// get returns nil if the entry is missing or damaged.
func (d *disk) get(key cache.ActionID) []byte {
	if d == nil {
		return nil
	}
	data, _, _ := d.entries.GetBytes(key)
	return data
}

// put trims the folder at a process's first write, and then after each sixteenth of the limit.
func (d *disk) put(key cache.ActionID, data []byte) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.entries.PutBytes(key, data)
	d.untilTrim -= int64(len(data))
	if d.untilTrim < 0 {
		d.untilTrim = d.limit / 16
		d.trim(d.limit - d.untilTrim)
	}
}

// trim keeps the most recently used files that fit in so many bytes. The library's own Trim goes only by age.
func (d *disk) trim(room int64) {
	type file struct {
		path string
		fs.FileInfo
	}
	var files []file
	paths, _ := fs.Glob(os.DirFS(d.folder), "??/*-[ad]")
	for _, path := range paths {
		path = filepath.Join(d.folder, path)
		if info, err := os.Lstat(path); err == nil {
			files = append(files, file{path, info})
		}
	}
	slices.SortFunc(files, func(a, b file) int { return b.ModTime().Compare(a.ModTime()) })
	for _, f := range files {
		room -= f.Size()
		if room < 0 {
			_ = os.Remove(f.path)
		}
	}
}
