// Command find prints the folder of the PostgreSQL server that the demo and the
// tests will use, so that scripts need no search of their own.
package main

import (
	"fmt"
	"os"

	"satchel/internal/sandbox/localpg"
)

func main() {
	found, err := localpg.Find()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(found.Dir)
}
