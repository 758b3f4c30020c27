from stand_in import repeater

__all__ = ["repeater"]
