package replay

import (
	"errors"
	"os"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// blameResources rewords a failure that comes from the replica's machine, and not from the change that met it.
// Other errors pass, and so does nil.
func blameResources(err error) error {
	if file, isFiles := errors.AsType[*os.PathError](err); isFiles && status.AsFault(err) == nil && file.Op == "write" {
		return resourceFault("cannot write to data_dir", file.Error(), "free space on its disk")
	}
	server, isServers := errors.AsType[*pgconn.PgError](err)
	if !isServers || pg.Unreachable(err) {
		return err
	}
	detail := pg.Explain(server)
	switch {
	// A quota or a limit on a file's size has no SQLSTATE of its own.
	case server.Code == pgerrcode.DiskFull || strings.HasPrefix(server.Message, "could not extend file"):
		return resourceFault("the replica's server has no room on its disk", detail, "free space there")
	case strings.Contains(server.Hint, "max_locks_per_transaction"):
		return resourceFault("the lock table of the replica's server is full", detail, "raise max_locks_per_transaction there to the primary's or more, and restart it")
	case server.Code == pgerrcode.OutOfMemory:
		return resourceFault("the replica's server is out of memory", detail, "free memory there, or lower work_mem and maintenance_work_mem")
	case server.Code == pgerrcode.ConfigurationLimitExceeded:
		return resourceFault("a limit of the replica's server is too low", detail, "raise the setting that PostgreSQL names, such as temp_file_limit")
	default:
		return err
	}
}

// resourceFault does not wrap the error, so that nothing takes it for a table's refusal.
func resourceFault(cause, detail, remedy string) error {
	return &status.Fault{Cause: cause, Detail: detail, Remedy: remedy + "; the stream retries by itself, and at once for `satchel wait`"}
}
