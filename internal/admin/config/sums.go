package config

import (
	"fmt"

	"satchel/internal/model/files"
	"satchel/internal/model/homes"
)

// Sums stands for the settings that should be the same on every member, wherever and in whatever order they are written.
func (c *Config) Sums() files.Sums {
	var guests, locks []string
	for _, g := range c.Guests {
		guests = append(guests, fmt.Sprintf("%q %s %s %q", g.Name, g.Key, files.Sum(g.Databases...), g.Address))
	}
	for _, entry := range homes.NewMap(c.Locks) {
		locks = append(locks, fmt.Sprintf("%q %q", entry.Pattern, entry.Home))
	}
	sums := files.Sums{Guests: files.Sum(guests...), Locks: files.Sum(locks...), Voters: files.Sum(c.Voters...)}
	sums.Tables, sums.Projections = files.SumRules(c.Tables)
	return sums
}
