package voter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"satchel/internal/platform/disk"
	"satchel/lock/ledger"
)

// These are raftboltdb's buckets.
const settingsBucket, logBucket = "conf", "logs"

// inspectFile checks the structure and the version of a store's file, and returns the indexes of its entries.
// It comes before the file is opened for writing, at which bbolt may read all of it on a goroutine of its own.
func inspectFile(path string) (indexes []uint64, _ error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil, nil
	}
	err = disk.Survive(func() error {
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
		if err != nil {
			return markDamage(err)
		}
		defer func() { _ = db.Close() }() // only read
		return db.View(func(tx *bbolt.Tx) error {
			if err := requireKnownVersion(tx); err != nil {
				return err
			}
			return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
				return walkBucket(bucket, func(key []byte) {
					if string(name) == logBucket {
						indexes = append(indexes, binary.BigEndian.Uint64(key))
					}
				})
			})
		})
	})
	return indexes, err
}

// markDamage wraps disk.ErrBroken around a failure to read the state, unless its cause is known to be something else.
func markDamage(err error) error {
	_, isFromSystem := errors.AsType[syscall.Errno](err)
	_, isNewer := errors.AsType[ledger.NewerError](err)
	if isFromSystem || isNewer || errors.Is(err, berrors.ErrTimeout) || errors.Is(err, disk.ErrBroken) {
		return err
	}
	return fmt.Errorf("%w: %w", disk.ErrBroken, err)
}

// requireReadable returns the system's error, if it cannot read every file under a folder.
func requireReadable(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			_, err = os.ReadFile(path)
		}
		return err
	})
}

func requireKnownVersion(tx *bbolt.Tx) error {
	settings := tx.Bucket([]byte(settingsBucket))
	if settings == nil {
		return nil
	}
	value := settings.Get([]byte(versionKey))
	if len(value) == 8 && binary.BigEndian.Uint64(value) > ledger.LatestFormat {
		return ledger.NewerError(min(binary.BigEndian.Uint64(value), 1<<16))
	}
	return nil
}

// walkBucket visits every key. It fails unless they are in order, and a search finds each.
func walkBucket(bucket *bbolt.Bucket, visit func(key []byte)) error {
	var last []byte
	return bucket.ForEach(func(key, _ []byte) error {
		if bytes.Compare(key, last) <= 0 || bucket.Get(key) == nil {
			return disk.ErrBroken
		}
		last = key
		visit(key)
		return nil
	})
}
