package catalog

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
)

func TestWhichTypesHoldOthers(t *testing.T) {
	of := func(oid uint32, modifier int32) Column {
		return Column{Type: fmt.Sprint(oid, " ", modifier), TypeOID: oid, TypeMod: modifier}
	}
	numeric := func(precision, scale int32) Column { return of(pgtype.NumericOID, precision<<16+scale&0x7ff+4) }
	types := map[string]Column{
		"smallint": of(pgtype.Int2OID, -1), "int": of(pgtype.Int4OID, -1), "bigint": of(pgtype.Int8OID, -1), "float": of(pgtype.Float8OID, -1),
		"numeric": of(pgtype.NumericOID, -1), "numeric(9)": numeric(9, 0), "numeric(10)": numeric(10, 0), "numeric(19)": numeric(19, 0),
		"numeric(8,2)": numeric(8, 2), "numeric(30,2)": numeric(30, 2), "numeric(30,3)": numeric(30, 3), "numeric(30,-1)": numeric(30, -1),
		"text": of(pgtype.TextOID, -1), "varchar(5)": of(pgtype.VarcharOID, 9), "varchar(6)": of(pgtype.VarcharOID, 10), "char(5)": of(pgtype.BPCharOID, 9),
		"timestamp": of(pgtype.TimestampOID, -1), "timestamp(0)": of(pgtype.TimestampOID, 0), "timestamp(3)": of(pgtype.TimestampOID, 3),
		"timestamptz": of(pgtype.TimestamptzOID, -1), "enum": of(20000, -1), "other enum": of(20001, -1),
	}
	holds := map[[2]string]bool{}
	for here, narrower := range map[string][]string{
		"int":           {"smallint"},
		"bigint":        {"smallint", "int"},
		"numeric(9)":    {"smallint"},
		"numeric(10)":   {"smallint", "int", "numeric(9)"},
		"numeric(19)":   {"smallint", "int", "bigint", "numeric(9)", "numeric(10)"},
		"numeric(30,2)": {"numeric(8,2)"},
		"numeric": {
			"smallint", "int", "bigint", "numeric(9)", "numeric(10)", "numeric(19)",
			"numeric(8,2)", "numeric(30,2)", "numeric(30,3)", "numeric(30,-1)",
		},
		"varchar(6)":   {"varchar(5)"},
		"text":         {"varchar(5)", "varchar(6)", "enum", "other enum"},
		"timestamp(3)": {"timestamp(0)"},
		"timestamp":    {"timestamp(0)", "timestamp(3)"},
	} {
		for _, there := range narrower {
			holds[[2]string{here, there}] = true
		}
	}
	for here := range types {
		for there := range types {
			if want := here == there || holds[[2]string{here, there}]; Holds(types[here], types[there]) != want {
				t.Errorf("whether %s holds %s: want %v", here, there, want)
			}
		}
	}
}
